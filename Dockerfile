FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /partwise ./cmd/partwise && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# The default --spool-dir lies in the cache directory.
ENV XDG_CACHE_HOME=/var/cache
COPY --from=build --chown=65532:65532 /empty /var/cache
COPY --from=build --chown=65532:65532 /empty /tmp
COPY --from=build /partwise /usr/local/bin/partwise
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/partwise"]
