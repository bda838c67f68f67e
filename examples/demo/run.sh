#!/bin/sh
# Starts a sandbox, places the example in this folder, and shows what happened. `make demo` runs it.
set -eu

fleetpost=$1
sandbox=$2
example=$(dirname "$0")

on() {
  cluster=$1
  shift
  "$sandbox/kubectl" --kubeconfig "$sandbox/$cluster.kubeconfig" --cache-dir "$sandbox/state/kubectl" "$@"
}

heading() { printf '\n== %s\n' "$1"; }

"$fleetpost" sandbox down --dir "$sandbox" >/dev/null
"$fleetpost" sandbox up --members 2 --dir "$sandbox"

heading "The members have joined"
on hub get memberclusters

heading "Applying $example to the hub"
on hub apply -f "$example"
on hub wait --for=condition=Ready --timeout=2m \
  clusterresourceplacement/shop clusterresourceenvelope/shop-access resourceenvelope/storefront --namespace shop

heading "Each key's status, from the envelopes on the hub"
row='%-13s %-20s %-12s %-9v %-8v %-10v %v\n'
# shellcheck disable=SC2016 # The variables are the template's.
keys='{{range .items}}{{$envelope := .metadata.name}}{{range $key, $it := .status.manifests}}
  {{- printf $row $envelope $key $it.resource.kind $it.clusters (or $it.applied 0) (or $it.available 0) (or $it.failed 0)}}
  {{- end}}{{end}}'
header="{{\$row := \"$row\"}}{{printf \$row \"ENVELOPE\" \"KEY\" \"KIND\" \"CLUSTERS\" \"APPLIED\" \"AVAILABLE\" \"FAILED\"}}"
on hub get clusterresourceenvelopes,resourceenvelopes --namespace shop --output "go-template=$header$keys"

heading "On member-1 (the hub has no such Deployment)"
on member-1 get deployments,services --namespace shop

cat <<NEXT

== The clusters are still running. To go on:

  export PATH="$(cd "$(dirname "$fleetpost")" && pwd):$(cd "$sandbox" && pwd):\$PATH"
  export KUBECONFIG="$(cd "$sandbox" && pwd)/hub.kubeconfig"
  fleetpost status shop
  kubectl get resourceenvelope storefront -n shop -o yaml
  kubectl --kubeconfig $sandbox/member-2.kubeconfig get pods -n shop

Edit $example/2-storefront.yaml, then run: kubectl apply -f $example
No containers run here: pods are only marked as running, except those whose image tag is "broken".

To stop: make demo-stop
NEXT
