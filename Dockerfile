# See docs/containers.md.
FROM node:24-slim AS build
WORKDIR /build
COPY package.json package-lock.json ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY . .
# Packing builds it. The image gets the files of the package, and its dependencies at their locked versions.
RUN npm pack && tar -xzf pathlock-*.tgz
RUN npm prune --omit=dev --ignore-scripts --no-audit --no-fund && mv node_modules package/
RUN mkdir package/bin && ln -s ../dist/bin/pathlock.cjs package/bin/pathlock

FROM node:24-slim
COPY --from=build /build/package /opt/pathlock
ENV PATH=/opt/pathlock/bin:$PATH
# NFS goes by numbers, and so does runAsNonRoot in Kubernetes. The user needs no account.
USER 10001:10001
ENTRYPOINT ["pathlock"]
CMD ["agent", "--config", "/etc/pathlock/config.yaml"]
