#!/usr/bin/env bash
# Runs the carriers' tests with their traffic validated against what tools/scripts/carrier-schemas.txt pins: OGF's schemas
# and Equinix's OpenAPI document. SCHEMA_DIR names a directory that holds them. Without it they are downloaded.
set -euo pipefail
given=${SCHEMA_DIR:+$(realpath "$SCHEMA_DIR")}
cd "$(dirname "$0")/../.."
dir=$PWD/target/carrier-schemas
mkdir -p "$dir"

while read -r sum url; do
    file=$dir/${url##*/}
    if [ -n "$given" ]; then
        cp "$given/${url##*/}" "$file"
    elif ! sha256sum --check --status <<<"$sum  $file" 2>/dev/null; then
        echo "Downloading into target/carrier-schemas: ${url##*/}"
        curl -fsSL -o "$file" "$url"
    fi
    sha256sum --check --quiet <<<"$sum  $file"
done <tools/scripts/carrier-schemas.txt

# A SOAP envelope's header and body are validated only against schemas that are loaded beside its own.
export NSI_SCHEMA=$dir/soap.xsd FABRIC_DOCUMENT=$dir/openapi.yaml PRISM=$PWD/target/tools/prism/node_modules/.bin/prism
{
    echo '<schema xmlns="http://www.w3.org/2001/XMLSchema">'
    for name in envelope ogf_nsi_{framework_headers,connection_types,services_p2p}_v2_0; do
        echo "<import schemaLocation='$name.xsd' namespace='$(xmllint --xpath 'string(/*/@targetNamespace)' "$dir/$name.xsd")'/>"
    done
    echo '</schema>'
} >"$NSI_SCHEMA"

spoilt='<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body>
    <provision xmlns="http://schemas.ogf.org/nsi/2013/12/connection/types"/></Body></Envelope>'
complaint=$(xmllint --nonet --noout --schema "$NSI_SCHEMA" - <<<"$spoilt" 2>&1 || true)
if [[ $complaint != *"Missing child"*connectionId* ]]; then
    echo "xmllint does not notice a missing connectionId: $complaint" >&2
    exit 1
fi

cargo test --workspace --features rdma --locked --test e2e carriers::
