# Kubelet settings, a larger disk, host settings, and the agent installed at boot.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: tuned
spec:
  role: my-node-role
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: my-cluster}
  securityGroupSelectorTerms:
    - name: my-cluster-nodes
  tags: {team: platform}
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 100Gi, volumeType: gp3, throughput: 250, encrypted: true}
  kubelet:
    maxPods: 58
    systemReserved: {cpu: 100m, memory: 200Mi}
    evictionHard: {memory.available: 5%, nodefs.available: 10%}
  node:
    sysctls:
      net.core.somaxconn: "4096"
    files:
      - path: /usr/local/bin/disable-huge-pages
        mode: "0755"
        content: |
          #!/bin/sh
          echo never >/sys/kernel/mm/transparent_hugepage/enabled
    hooks:
      - name: disable-huge-pages
        before: [kubelet.service]
        manifest: |
          Type=oneshot
          ExecStart=/usr/local/bin/disable-huge-pages
    containerd:
      registryMirrors:
        docker.io: [https://mirror.example.com]
  agent:
    packages:
      # Replace both values with your build's.
      amd64:
        url: https://files.example.com/x86_64/drover-agent
        sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    settings:
      log: {json: true}
