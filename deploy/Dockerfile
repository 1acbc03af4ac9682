# The operator's image. From the repository's root:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 -t IMAGE --push .

# Cross-compiles, because aws-sdk-ec2 is too large to build under emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG BUILDARCH
ARG TARGETARCH
RUN if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get update && \
      apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
ENV CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
WORKDIR /src
COPY . .
# The locked cache makes the platforms take turns: each needs about 8 GiB of memory.
RUN --mount=type=cache,target=/src/target,sharing=locked \
    case "$TARGETARCH" in \
      amd64) target=x86_64-unknown-linux-gnu ;; \
      arm64) target=aarch64-unknown-linux-gnu ;; \
      *) echo "cannot build for '$TARGETARCH': use --platform linux/amd64 or linux/arm64" >&2; exit 1 ;; \
    esac && \
    rustup target add "$target" && \
    cargo build --release --locked --workspace --bin muster-operator --target "$target" && \
    cp "target/$target/release/muster-operator" /muster-operator

# glibc, libgcc and CA roots, from the same Debian release as the build.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /muster-operator /usr/local/bin/muster-operator
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/muster-operator"]
