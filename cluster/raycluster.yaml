# For KubeRay 1.6 or later. Replace YOUR_IMAGE. The secret `raygest-env` holds RAYGEST_HOME and any AWS_* or MLFLOW_*.
# KubeRay keeps the Ray token in a secret that has the cluster's own name, so leave that name free.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raygest
spec:
  rayVersion: "2.61.0"
  authOptions: { mode: token }
  enableInTreeAutoscaling: true
  autoscalerOptions: { version: v2, idleTimeoutSeconds: 300 }
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: { num-cpus: "0" } # Keeps training off the head.
    template:
      spec:
        containers:
          - name: head
            image: YOUR_IMAGE
            env: [{ name: RAYGEST_GPUS, value: "8" }] # What the workers can have in all.
            envFrom: [{ secretRef: { name: raygest-env } }]
            resources:
              limits: { cpu: "4", memory: 16Gi }
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
          containers:
            - name: worker
              image: YOUR_IMAGE
              envFrom: [{ secretRef: { name: raygest-env } }]
              resources:
                limits: { cpu: "14", memory: 56Gi, nvidia.com/gpu: "1" }
