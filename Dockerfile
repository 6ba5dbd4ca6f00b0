# Needs no privileges, capabilities or changes to Docker's seccomp profile. See docs/deployment.md.
FROM python:3.13-slim AS build
# --build-arg EXTRAS='[science]' adds numpy, sympy and matplotlib.
ARG EXTRAS=
COPY . /src
RUN python -m venv /opt/evalbot && /opt/evalbot/bin/pip install --no-cache-dir "/src${EXTRAS}"

FROM python:3.13-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libseccomp2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home evalbot \
    && install --directory --owner evalbot --group evalbot --mode 700 /var/lib/evalbot
# The base image ships no bytecode, and a guest can write none: without this, every start would compile the library.
RUN python -m compileall -q -x '/(test|site-packages)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/evalbot /opt/evalbot
ENV PATH=/opt/evalbot/bin:$PATH
USER 10001
VOLUME /var/lib/evalbot
ENTRYPOINT ["evalbot"]
CMD ["run", "--config", "/etc/evalbot/config.yaml"]
