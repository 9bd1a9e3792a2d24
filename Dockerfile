# An image with the Debian package, whose command runs on a private daemon. See docs/install.md.
# Both stages are of one Debian release, because the C libraries take their symbols from its rdma-core.

FROM golang:1.26-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends dpkg-dev libibverbs-dev librdmacm-dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN packaging/build -o /dist "$(dpkg --print-architecture)"

FROM debian:bookworm-slim
RUN --mount=from=build,source=/dist,target=/dist \
    apt-get update && apt-get install -y --no-install-recommends /dist/*.deb ibverbs-utils && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["hcad", "exec", "--"]
CMD ["hcaperf"]
