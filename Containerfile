# Build with `docker build --file Containerfile --tag seamgate .`. docs/install.md says how to run it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 seamgate \
    && install -d -o seamgate -g seamgate -m 700 /var/lib/seamgate
COPY --from=build /source/target/release/seamgate /usr/local/bin/seamgate
USER seamgate
WORKDIR /etc/seamgate
VOLUME /var/lib/seamgate
ENTRYPOINT ["seamgate"]
CMD ["--help"]
