# From the repository's root: docker build -f deploy/Dockerfile -t spanlease:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && install -s target/release/spanlease /spanlease

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 spanlease \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/spanlease spanlease \
    && install -d -m 700 -o 10001 -g 10001 /var/lib/spanlease
COPY --from=build /spanlease /usr/local/bin/spanlease
USER 10001:10001
EXPOSE 7443
ENTRYPOINT ["spanlease"]
# The image has no PostgreSQL, so this needs DATABASE_URL. It also needs the secrets key mounted, since one that it
# made itself would be lost with the container.
CMD ["server", "--dir", "/var/lib/spanlease", "--listen", "0.0.0.0:7443", \
    "--secrets-key-file", "/etc/spanlease/secrets/secrets.key"]
