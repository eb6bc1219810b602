FROM python:3.13-slim AS build
RUN python -m venv /opt/gateway
WORKDIR /source
# Dependencies first, so that a change to the code reuses their layer.
COPY requirements.txt .
RUN /opt/gateway/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN /opt/gateway/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim AS base
RUN useradd --uid 10001 --create-home gateway \
    && install --directory --owner gateway --group gateway --mode 700 /data
COPY --from=build /opt/gateway /opt/gateway
ENV PATH=/opt/gateway/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    GATEWAY_DATA_DIR=/data \
    GATEWAY_HOST=0.0.0.0 \
    PORT=8080
USER 10001
WORKDIR /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['PORT'])); c.request('GET', '/ready'); sys.exit(c.getresponse().status != 200)"]
CMD ["gateway", "serve"]

# For upstreams that start with npx or uvx: docker build --target node-uv .
FROM base AS node-uv
USER root
COPY --from=node:24-slim /usr/local/bin/node /usr/local/bin/
COPY --from=node:24-slim /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln --symbolic ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln --symbolic ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && /usr/local/bin/pip install --no-cache-dir uv==0.13.15
USER 10001
RUN npx --version && uvx --version && mkdir /data/files

# The last stage is the one that is built when no target is named.
FROM base AS default
