# The image for rayjob.yaml, which has never been built: `docker build -f jobs/Dockerfile .` from the repository's root.
FROM rayproject/ray:2.61.0-py311-gpu
COPY --chown=ray pyproject.toml README.md /tmp/raynmt/
COPY --chown=ray raynmt /tmp/raynmt/raynmt
RUN pip install --no-cache-dir /tmp/raynmt
