# Builds the worker with CUDA and gives it every NVIDIA GPU. Needs the NVIDIA Container Toolkit.
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up

services:
  worker:
    image: ${COMPOSE_PROJECT_NAME:-mixcore}-worker:cuda
    build:
      context: .
      args:
        TORCH: pypi # PyPI's torch brings CUDA's libraries.
    pull_policy: never
    ulimits:
      memlock: -1 # NCCL pins memory.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
