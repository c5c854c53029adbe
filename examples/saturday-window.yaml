# Nodes get a fresh image at least every 30 days. A new AMI replaces nothing on the day it appears.
# Nodes are replaced only on Saturdays from 02:00 to 03:00, with the newest image at that time.
apiVersion: drover.dev/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      expireAfter: 30d
  disruption:
    windows:
      # Empty nodes may still go on any day. Add timeZone for a time other than UTC.
      - {schedule: "0 2 * * sat", duration: 1h, reasons: [Drifted, Expired, Underutilized]}
---
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiSelectorTerms: [{alias: al2023@latest}]
  amiMinimumAge: 1d
  role: node
  subnetSelectorTerms: [{tags: {drover.dev/discovery: sandbox}}]
  securityGroupSelectorTerms: [{tags: {drover.dev/discovery: sandbox}}]
