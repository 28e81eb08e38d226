# Build from the repository's root: docker build -f compose/Dockerfile .
FROM python:3.13.15-slim-trixie AS build
RUN pip install --no-cache-dir uv==0.14.0
COPY . /source
RUN UV_PROJECT_ENVIRONMENT=/opt/lakepact uv sync --project /source --frozen --no-dev --no-editable --all-extras

FROM python:3.13.15-slim-trixie
RUN useradd --uid 10001 lakepact && install -d -o lakepact /data
COPY --from=build /opt/lakepact /opt/lakepact
ENV PATH=/opt/lakepact/bin:$PATH LAKEPACT_DATA=/data
USER 10001
VOLUME /data
ENTRYPOINT ["lakepact"]
CMD ["serve"]
