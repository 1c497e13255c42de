# `kubectl apply -f jobs/rayjob.yaml` trains on a cluster of its own: a CPU head for the driver, and GPU pods from zero.
# It needs KubeRay 1.6 or later. It is checked offline only; no Kubernetes cluster has run it. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raynmt-train
spec:
  entrypoint: raynmt train liu2020-en-de parallel.device=cuda --out s3://my-bucket/runs/first
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "300"  # After Ray's default of 3 s, a run that is still saving would be killed.
  backoffLimit: 3  # A lost head means a new cluster, on which the same command resumes.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # KubeRay makes the token, and keeps it in a Secret.
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: ray
              image: &image my-registry/raynmt:latest  # Built from jobs/Dockerfile.
              envFrom: &settings [{secretRef: {name: raynmt}}]  # The S3 credentials, and MLFLOW_TRACKING_URI.
              env:  # A silent node then counts as dead after 20 s, in place of Ray's 65 s.
                - {name: RAY_health_check_period_ms, value: "1000"}
                - {name: RAY_health_check_timeout_ms, value: "3000"}
              resources:
                limits: {cpu: "8", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray
                image: *image
                envFrom: *settings
                resources:
                  limits: {cpu: "16", memory: 96Gi, nvidia.com/gpu: "4"}
