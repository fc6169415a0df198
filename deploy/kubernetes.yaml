# vLLM with thinkproxy as its sidecar. Build the image, push it to your registry, and name it below.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reasoning-model
spec:
  replicas: 1 # for more, give all the same THINKPROXY_SECRET and THINKPROXY_STORE (docs/upstreams.md)
  selector:
    matchLabels: { app: reasoning-model }
  template:
    metadata:
      labels: { app: reasoning-model }
      annotations:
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
          lifecycle:
            preStop: # stay until the proxy has drained
              exec:
                command: [sh, -c, "for i in $$(seq 130); do curl -sf -o /dev/null 127.0.0.1:8400/thinkproxy/live || break; sleep 1; done"]
        - name: thinkproxy
          image: thinkproxy:0.2.0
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
---
apiVersion: v1
kind: Service
metadata:
  name: reasoning-model
spec:
  selector: { app: reasoning-model }
  ports:
    - { name: http, port: 80, targetPort: http }
