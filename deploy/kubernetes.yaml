# vLLM with thinkproxy as its sidecar. Build the image, push it to your registry, and name it below.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reasoning-model
spec:
  replicas: 1 # for more, give all the same THINKPROXY_SECRET and THINKPROXY_STORE (docs/guides/team.md)
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # the new pod needs the old one's GPU and volume
  selector:
    matchLabels: { app: reasoning-model }
  template:
    metadata:
      labels: { app: reasoning-model }
      annotations: # with THINKPROXY_METRICS_KEY, give Prometheus that key as its bearer token
        prometheus.io/scrape: "true"
        prometheus.io/port: "8400"
        prometheus.io/path: /thinkproxy/metrics
    spec:
      terminationGracePeriodSeconds: 150 # more than the server's pause below
      containers:
        - name: server
          image: vllm/vllm-openai:v0.35.0
          args: [Qwen/Qwen3-0.6B, --host, 127.0.0.1, --port, "8000"]
          resources:
            limits: { nvidia.com/gpu: 1 }
          env:
            - { name: HF_HOME, value: /cache/huggingface }
            - { name: VLLM_CACHE_ROOT, value: /cache/vllm }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
            - { name: cache, mountPath: /cache }
          lifecycle:
            preStop: # stay until the proxy has drained
              exec:
                command: [sh, -c, "for i in $(seq 130); do curl -sf -o /dev/null 127.0.0.1:8400/thinkproxy/live || break; sleep 1; done"]
        - name: thinkproxy
          image: thinkproxy:0.3.0
          env:
            - { name: THINKPROXY_UPSTREAM, value: "http://127.0.0.1:8000" }
            - { name: THINKPROXY_GRACE, value: "120" }
            - { name: THINKPROXY_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 8400 }
          startupProbe:
            httpGet: { path: /thinkproxy/live, port: http }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /thinkproxy/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /thinkproxy/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # go on serving until the Service has stopped sending
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: shm # vLLM's processes share tensors here, and the default is 64 MB
          emptyDir: { medium: Memory, sizeLimit: 8Gi }
        - name: cache # so that a restart neither downloads the weights nor compiles again
          persistentVolumeClaim: { claimName: reasoning-model-cache }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reasoning-model-cache
spec:
  accessModes: [ReadWriteOnce] # replicas on several nodes need ReadWriteMany
  resources:
    requests: { storage: 50Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reasoning-model
spec:
  maxUnavailable: 1 # nodes are drained one replica at a time; 0 holds up a drain until you move the pod yourself
  selector:
    matchLabels: { app: reasoning-model }
---
apiVersion: v1
kind: Service
metadata:
  name: reasoning-model
spec:
  selector: { app: reasoning-model }
  ports:
    - { name: http, port: 80, targetPort: http }
