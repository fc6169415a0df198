FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY parsers parsers
COPY templates templates
RUN python -m venv /opt/thinkproxy && /opt/thinkproxy/bin/pip install --no-cache-dir -c constraints.txt '.[redis]'

FROM python:3.12-slim
COPY --from=build /opt/thinkproxy /opt/thinkproxy
RUN useradd --uid 10001 --create-home thinkproxy
USER 10001
ENV PATH=/opt/thinkproxy/bin:$PATH THINKPROXY_HOST=0.0.0.0 THINKPROXY_PORT=8400 HF_HOME=/tmp/huggingface
EXPOSE 8400
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['THINKPROXY_PORT'])); c.request('GET', '/thinkproxy/live'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["thinkproxy"]
CMD ["serve"]
