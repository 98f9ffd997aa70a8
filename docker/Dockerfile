# From the root of the checkout: docker build -f docker/Dockerfile -t rhoflow .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 rhoflow \
    && install --directory --mode 1777 /data

# Only what the environment depends on, so that a change to the source does not rebuild it.
# The optional secret is a bundle of certificates, for networks with an authority of their own.
WORKDIR /opt/rhoflow
COPY run environment.yml pyproject.toml ./
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then \
        bundle=/run/secrets/certificates; \
        export SSL_CERT_FILE=$bundle PIP_CERT=$bundle MAMBA_SSL_VERIFY=$bundle; \
    fi \
    && export HOME=/tmp/build MAMBA_ROOT_PREFIX=/tmp/build/mamba \
    && mkdir $HOME src \
    && touch README.md \
    && ./run true \
    && rm -rf $HOME .environment/micromamba .environment/build.log

COPY . .
RUN chmod -R a+rX README.md docker environment.yml examples meshes pyproject.toml run src \
    && ./run python -m compileall -q --invalidation-mode checked-hash src \
    && RHOFLOW_CACHE=/opt/rhoflow/cache docker/entrypoint python docker/warm_up.py \
    && chmod -R a+rX cache \
    && cat /proc/sys/kernel/random/uuid >cache/build

USER 1000
WORKDIR /data
ENTRYPOINT ["/opt/rhoflow/docker/entrypoint"]
CMD ["mpirun", "-n", "2", "rhoflow", "run", "/opt/rhoflow/examples/concave_2d.toml"]
