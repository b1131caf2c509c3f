#!/bin/sh
# Creates the namespace and Perdure's search attributes. Running it again changes nothing.
set -eu

# A new server, and then a new namespace, take some seconds to be known everywhere.
patiently() {
    for _ in $(seq 60); do
        "$@" && return
        sleep 2
    done
    return 1
}

namespace() {
    temporal operator namespace describe --namespace default >/dev/null 2>&1 ||
        temporal operator namespace create --namespace default --retention "$RETENTION"
}

patiently namespace
patiently temporal operator search-attribute create --namespace default \
    --name PerdureGraph --type Keyword \
    --name PerdureStatus --type Keyword \
    --name PerdureAwaiting --type KeywordList
