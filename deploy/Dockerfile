# From the root of the checkout: docker build -f deploy/Dockerfile -t policyc .

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN scripts/build-static /root-filesystem

FROM scratch
COPY --from=build /root-filesystem/ /
USER 65532:65532
ENTRYPOINT ["/policyc"]
CMD ["serve"]
