# From the repository's root: docker build --file deploy/Dockerfile --tag beamtrack .
FROM python:3.11-slim AS build
RUN python -m venv /opt/beamtrack
WORKDIR /src
COPY requirements.lock ./
# Collecting and serving never import torch, which would be most of the image.
RUN grep -v '^torch' requirements.lock > serving.lock \
 && /opt/beamtrack/bin/pip install --no-cache-dir --no-deps --requirement serving.lock
COPY pyproject.toml README.md ./
COPY api api
COPY beamtrack beamtrack
COPY collector collector
COPY inference inference
RUN /opt/beamtrack/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
COPY --from=build /opt/beamtrack /opt/beamtrack
# Compiled code is kept in /cache. A new volume takes this mode, so it suits any --user.
RUN useradd --uid 1000 beamtrack && install -d -m 1777 /cache
VOLUME /cache
USER beamtrack
ENV PATH=/opt/beamtrack/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/cache
ENTRYPOINT ["beamtrack"]
