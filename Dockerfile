# Alpine's toolchain links statically, so the image needs nothing but the binary and the public CAs.
FROM rust:1-alpine AS build
RUN apk add --no-cache build-base ca-certificates
WORKDIR /src
COPY . .
# The repository that `fleetpost join` installs the agent from, unless it is given --image.
ARG FLEETPOST_IMAGE_REPOSITORY=fleetpost
RUN cargo build --release --locked --package fleetpost

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/fleetpost /fleetpost
USER 65532:65532
ENTRYPOINT ["/fleetpost"]
