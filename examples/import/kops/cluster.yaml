# What `kops get all -o yaml` prints for a small cluster.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: shop.example.com
spec:
  cloudProvider: aws
  configBase: s3://state.example.com/shop.example.com
  kubernetesVersion: 1.33.2
  networkCIDR: 10.20.0.0/16
  networking:
    calico: {}
  subnets:
    - {name: private-a, zone: us-east-1a, type: Private, id: "${SUBNET_ID}"}
    - {name: utility-a, zone: us-east-1a, type: Utility}
  cloudLabels:
    owner: platform
  kubelet:
    anonymousAuth: false
    evictionHard: memory.available<200Mi,nodefs.available<10%
    kubeReserved: {cpu: 100m}
  containerd:
    registryMirrors:
      docker.io: [https://mirror.example.com]
  sysctlParameters:
    - "# For the ingress controller"
    - net.core.somaxconn = 4096
  nodeTerminationHandler:
    enableRebalanceDraining: true
  clusterAutoscaler:
    enabled: true
    scaleDownUnneededTime: 5m0s
  rollingUpdate:
    maxSurge: 30%
  hooks:
    - name: no-huge-pages
      before: [kubelet.service]
      manifest: |
        Type=oneshot
        ExecStart=/bin/sh -c 'echo never > /sys/kernel/mm/transparent_hugepage/enabled'
  fileAssets:
    - {name: audit-policy, path: /srv/audit.yaml, roles: [ControlPlane], content: "rules: []"}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: ControlPlane
  machineType: m6i.large
  subnets: [private-a]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: workers
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  minSize: 1
  maxSize: 12
  mixedInstancesPolicy:
    instances: [m6i.large, m5.large]
    onDemandBase: 1
    onDemandAboveBase: 25
    spotAllocationStrategy: capacity-optimized
  subnets: [private-a]
  rootVolumeSize: 64
  nodeLabels: {team: shop}
  kubelet:
    kubeReserved: {memory: 512Mi}
  fileAssets:
    - {name: motd, path: /etc/motd, isBase64: true, content: aGVsbG8K, mode: "0644"}
  rollingUpdate:
    maxUnavailable: 1
  maxInstanceLifetime: 168h0m0s
