# The image of the API and the workers. The argument TORCH says where torch comes from:
#   pypi  PyPI's wheels, which bring CUDA's libraries and run on CPUs and on NVIDIA GPUs.
#   cpu   PyTorch's own CPU wheels, which are gigabytes smaller. docker-compose.yml asks for these.
FROM python:3.11-slim

ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv PYTHONUNBUFFERED=1 \
    UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
# g++ is for `compile`: torch builds C++ on a CPU, and Triton builds its launcher on a GPU. NCCL
# loads the verbs library and its drivers to use InfiniBand, and falls back to TCP without them.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*
RUN python -m venv /opt/venv && pip install --no-cache-dir uv

# The dependencies get a layer of their own, which a change to the code leaves alone.
WORKDIR /src
COPY pyproject.toml constraints.txt ./
ARG TORCH=pypi
RUN case "$TORCH" in \
    pypi) uv pip install -c constraints.txt -r pyproject.toml ;; \
    cpu) uv pip install -c constraints.txt -r pyproject.toml --torch-backend cpu \
        || { echo "If PyTorch's index is out of reach, set MIXCORE_TORCH=pypi for Compose." >&2; exit 1; } ;; \
    *) echo "TORCH (MIXCORE_TORCH under Compose) must be cpu or pypi, not '$TORCH'." >&2; exit 1 ;; \
    esac
COPY . .
RUN uv pip install --no-deps .

RUN useradd --uid 1000 --create-home mixcore \
    && install -d -o mixcore -g mixcore /mixcore/home /mixcore/storage /mixcore/secrets /mixcore/hub
USER mixcore
WORKDIR /home/mixcore
ENV MIXCORE_HOME=/mixcore/home MIXCORE_STORAGE=/mixcore/storage MIXCORE_IMPORT_ROOTS=/data \
    HF_HOME=/mixcore/hub

EXPOSE 8000
CMD ["mixcore", "serve", "--host", "0.0.0.0"]
