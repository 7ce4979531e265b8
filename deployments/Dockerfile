# An image for Gemba's sandbox: git, Claude Code, Codex and OpenCode.
#
#   docker build -t gemba-agents - < deployments/Dockerfile
#
# Setup and verify commands run in it too, so add your project's tools in an image built FROM it.
# Claude Code is proprietary: do not publish the image.
ARG BASE=node:26-bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git less procps ripgrep \
    && rm -rf /var/lib/apt/lists/*

ARG CLAUDE_CODE_VERSION=2.1.361
ARG CODEX_VERSION=0.182.0
ARG OPENCODE_VERSION=1.19.6
RUN npm install --global \
        "@anthropic-ai/claude-code@${CLAUDE_CODE_VERSION}" \
        "@openai/codex@${CODEX_VERSION}" \
        "opencode-ai@${OPENCODE_VERSION}" \
    && npm cache clean --force

# The root is read-only at run time, so nothing could update itself.
ENV DISABLE_AUTOUPDATER=1 OPENCODE_DISABLE_AUTOUPDATE=1
