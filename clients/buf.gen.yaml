# Run by scripts/generate-clients.
version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      value: policyc.example/policyc/policycv1
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: go
    opt: module=policyc.example/policyc
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: go
    opt: module=policyc.example/policyc
