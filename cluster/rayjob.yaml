# Runs the study that RAYGEST_DATA and RAYGEST_RECIPE name on the cluster of raycluster.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raygest-louo
spec:
  clusterSelector: { ray.io/cluster: raygest }
  entrypoint: /opt/raygest/jobs/louo.py
