name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      CHART: charts/finetune-operator
    steps:
      - uses: actions/checkout@v5
      - uses: azure/setup-helm@v4
      - name: Require one version everywhere
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" pyproject.toml
          test "$(yq .version $CHART/Chart.yaml) $(yq .appVersion $CHART/Chart.yaml)" = "$version $version"
          echo "OPERATOR_IMAGE=$REGISTRY/finetune-operator:$version" >>"$GITHUB_ENV"
          echo "WORKLOADS_IMAGE=$REGISTRY/finetune-workloads:$version" >>"$GITHUB_ENV"
      - name: Make room for the images
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - name: Build
        run: |
          make images
          yq -i '.images.operator = strenv(OPERATOR_IMAGE) | .images.workloads = strenv(WORKLOADS_IMAGE)' $CHART/values.yaml
          helm lint $CHART
          helm package $CHART
      - name: Publish
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$OPERATOR_IMAGE"
          docker push "$WORKLOADS_IMAGE"
          helm push finetune-operator-*.tgz "oci://$REGISTRY/charts"
