# A release's image, or one built from deploy/Dockerfile, with its tag or digest. Required.
image: ""
# Always, IfNotPresent or Never.
imagePullPolicy: IfNotPresent
# Kafka's bootstrap servers, with commas between them. Required, unless config or a variable has them.
brokers: ""
# The text of postern.toml. It goes into a ConfigMap, so keep secrets out. A change restarts the pods.
config: ""
# Existing Secrets. Each key appears as /var/run/secrets/postern/NAME/KEY, and follows changes to its Secret.
secrets: []
# More variables, as in a container. They override config.
env: []
# ConfigMaps and Secrets whose keys become variables, as in a container.
envFrom: []
# More mounts of the pod's own volumes, such as an emptyDir for a Unix socket.
volumeMounts: []
# On Kubernetes 1.29 or later, asks Istio to make its proxy a native sidecar, which starts before Postern and stops
# after it. Beside a classic proxy, a native Postern never passes its startup probe. Without Istio it does nothing.
istioNativeSidecar: true
# Where probes and metrics listen.
ops:
  # "[::]" in a cluster whose pods have only IPv6.
  host: 0.0.0.0
  # Any port that the application does not use.
  port: 8084
# For the default memory_budget; raise the limit with it. A CPU limit would only add latency to every call.
resources:
  requests: { cpu: 50m, memory: 64Mi }
  limits: { memory: 192Mi }
# The restricted pod profile. The user is the image's, or the one that the pod or the platform sets.
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
