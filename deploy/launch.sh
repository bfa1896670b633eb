#!/bin/sh
# The image's `despina` and `tritonserver`.

# KServe's Triton runtime passes this flag, and counts a pod as ready once its port takes a connection.
case " $* " in
" --model-store=/mnt/models "* | " -"*" --model-store=/mnt/models "*) set -- --listen-after-load "$@" ;;
esac

# Node.js does not reap orphans, such as the children of a worker that was killed, so tini does. It is here
# and not in ENTRYPOINT, which a pod's `command` replaces.
exec tini -s -- node /opt/despina/dist/cli/main.js "$@"
