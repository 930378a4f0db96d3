# From the repository's root:
#
#   docker build -f deploy/Dockerfile --build-arg VERSION=$(git describe --tags --always) -t kdelay .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/kdelay ./cmd/kdelay \
    && mkdir /out/data

# It has the public certificate authorities, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/kdelay /usr/local/bin/kdelay
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/data /var/lib/kdelay
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# A variable beats a --config file. Set it to "" to let the file decide.
ENV KDELAY_HTTP=:9470
# The default --data-dir is relative, and so lands in the volume.
WORKDIR /var/lib/kdelay
VOLUME /var/lib/kdelay
EXPOSE 9470
ENTRYPOINT ["kdelay"]
CMD ["run"]
