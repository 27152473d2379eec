# The daemon, and a job of two nodes that reports to it. Both images need an installation in /opt/rankwatch.
#
#   kubectl create secret generic rankwatch --from-literal=token="$(openssl rand -hex 32)"
#   kubectl create secret generic my-job-key --from-literal=key="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rankwatch
spec:
  serviceName: rankwatch
  # Two would each see a part of a job.
  replicas: 1
  selector:
    matchLabels: {app: rankwatch}
  template:
    metadata:
      labels: {app: rankwatch}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7487"}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 7486, fsGroup: 7486}
      containers:
        - name: coordinator
          image: your-rankwatch-image
          command: [/opt/rankwatch/bin/rankwatch, coordinator]
          args: ["--listen=[::]:7486", "--metrics=0.0.0.0:7487", "--state-dir=/state"]
          env:
            - name: RANKWATCH_TOKEN
              valueFrom: {secretKeyRef: {name: rankwatch, key: token}}
          ports:
            - {name: grpc, containerPort: 7486}
            - {name: metrics, containerPort: 7487}
          readinessProbe:
            grpc: {port: 7486}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: state, mountPath: /state}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 12Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: rankwatch
spec:
  clusterIP: None
  selector: {app: rankwatch}
  ports:
    - {name: grpc, port: 7486}
---
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: your-training-image
          command: [/opt/rankwatch/bin/rankwatch, run, "--coordinator=rankwatch:7486", "--"]
          args: [torchrun, --nnodes=2, --nproc-per-node=gpu, --rdzv-backend=c10d, "--rdzv-endpoint=train-0.train:29500", train.py]
          env:
            - name: RANKWATCH_TOKEN
              valueFrom: {secretKeyRef: {name: rankwatch, key: token}}
            # Pods share no home folder, so the job's key must be given.
            - name: RANKWATCH_JOB_KEY
              valueFrom: {secretKeyRef: {name: my-job-key, key: key}}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        # A pod's own 64 MB are too little for NCCL and for data loaders.
        - name: shared-memory
          emptyDir: {medium: Memory}
