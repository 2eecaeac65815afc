# From the repository's root: docker build --file deploy/Dockerfile --tag registry.example.com/postern:0.1.0 .
# It makes the image that scripts/release does, which reads the last stage's settings from here.

# This image has the C and C++ compilers, make and perl that librdkafka and OpenSSL need.
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    scripts/dist/root /image

# The static binary, CA certificates and licences. It has no shell.
FROM scratch
COPY --from=build /image /
WORKDIR /home/nonroot
ENV PATH=/usr/local/bin
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# A number, since the kubelet cannot tell that a name is not root.
USER 65532:65532
HEALTHCHECK --interval=5s CMD ["postern", "probe"]
ENTRYPOINT ["postern"]
CMD ["serve"]
