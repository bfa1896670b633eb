version: v2
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-es
    out: src/generated
    opt: [target=ts, import_extension=ts]
