# A small store of six services, with the shapes that real manifests have: limits with no
# requests, an init container, a sidecar, anti-affinity, and kinds that drover skips.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: store
---
apiVersion: v1
kind: Service
metadata:
  name: front
spec:
  selector: {app: front}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: front
spec:
  replicas: 3
  selector:
    matchLabels: {app: front}
  template:
    metadata:
      labels: {app: front}
    spec:
      serviceAccountName: store
      containers:
        - name: front
          image: example.com/store/front:1
          resources:
            requests: {cpu: 250m, memory: 256Mi}
        - name: proxy
          image: example.com/store/proxy:1
          resources:
            requests: {cpu: 50m, memory: 64Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      serviceAccountName: store
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: search}
      containers:
        - name: search
          image: example.com/store/search:1
          resources:
            requests: {cpu: 500m, memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      serviceAccountName: store
      initContainers:
        - name: migrate
          image: example.com/store/orders:1
          resources:
            requests: {cpu: 600m, memory: 128Mi}
      containers:
        - name: orders
          image: example.com/store/orders:1
          resources:
            requests: {cpu: 200m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: basket
spec:
  replicas: 2
  selector:
    matchLabels: {app: basket}
  template:
    metadata:
      labels: {app: basket}
    spec:
      serviceAccountName: store
      containers:
        - name: basket
          image: example.com/store/basket:1
          resources:
            limits: {cpu: 300m, memory: 300Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stock
spec:
  replicas: 2
  selector:
    matchLabels: {app: stock}
  template:
    metadata:
      labels: {app: stock}
    spec:
      serviceAccountName: store
      containers:
        - name: stock
          image: example.com/store/stock:1
          resources:
            requests: {cpu: 100m, memory: 200Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mail
spec:
  replicas: 1
  selector:
    matchLabels: {app: mail}
  template:
    metadata:
      labels: {app: mail}
    spec:
      serviceAccountName: store
      containers:
        - name: mail
          image: example.com/store/mail:1
          resources:
            requests: {cpu: 50m, memory: 64Mi}
