apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: shop
  region: us-east-1
vpc:
  subnets:
    private:
      us-east-1a: {id: subnet-0aaa}
managedNodeGroups:
  - name: web
    instanceTypes: [m6i.large, m5.large]
    spot: true
    minSize: 2
    maxSize: 8
    volumeSize: 50
    privateNetworking: true
    labels: {team: shop}
    ssh: {allow: true}
nodeGroups:
  - name: batch
    amiFamily: Bottlerocket
    desiredCapacity: 3
    instanceSelector: {vCPUs: 4, memory: 16GiB}
    instancesDistribution: {onDemandPercentageAboveBaseCapacity: 25}
    taints:
      dedicated: batch:NoSchedule
