# From the top of the repository:
#   docker build -f deploy/Dockerfile -t localhost/plumbline:0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY LICENSE Makefile ./
COPY tools tools
COPY cmd cmd
COPY internal internal
ARG TARGETARCH
ARG VERSION
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION
RUN GOARCH=$TARGETARCH CGO_ENABLED=0 tools/licenses.sh ./cmd/... >THIRD-PARTY-LICENSES

# The agent installs the plugin that it finds beside itself. The certificates are for EC2's endpoint.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /src/THIRD-PARTY-LICENSES /usr/share/doc/plumbline/
COPY --from=build /src/bin/plumbline /src/bin/plumbline-cni /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/plumbline"]
