# From the top of the checkout: docker build --file deploy/Dockerfile --tag collab-pac:0.5.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/collab-pac \
    && /opt/collab-pac/bin/pip install --no-cache-dir . \
    && /opt/collab-pac/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim
COPY --from=build /opt/collab-pac /opt/collab-pac
# A new volume takes its owner from the folder that it is mounted on.
RUN install --directory --owner 10001 --group 10001 /state /runs
ENV PATH=/opt/collab-pac/bin:$PATH
USER 10001:10001
CMD ["collab-pac", "--help"]
