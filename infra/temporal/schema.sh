#!/bin/sh
# Creates Temporal's two databases, or brings them up to this release's schema.
set -eu

prepare() {
    sql="temporal-sql-tool --plugin postgres12 --ep postgres --port 5432 --user temporal --db $1"
    $sql create
    $sql setup-schema --version 0.0
    $sql update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

prepare temporal temporal
prepare temporal_visibility visibility
