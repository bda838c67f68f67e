# Needs the variable IMAGE_REPOSITORY (host/path), and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  build:
    needs: ci
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image, and take the binary from it
        run: |
          version=${GITHUB_REF_NAME#v}
          docker build --build-arg "FLEETPOST_IMAGE_REPOSITORY=${IMAGE:?}" --tag "$IMAGE:$version-$ARCH" .
          docker cp "$(docker create "$IMAGE:$version-$ARCH"):/fleetpost" fleetpost
          test "$(./fleetpost --version)" = "fleetpost $version"
          tar -czf "fleetpost-$version-linux-$ARCH.tar.gz" fleetpost LICENSE
      - name: Push the image
        env:
          USER: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$USER" --password-stdin <<<"$PASSWORD"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.arch }}
          path: fleetpost-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          merge-multiple: true
          path: dist
      - name: Join the images under one tag
        env:
          USER: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          tag=$IMAGE:${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$USER" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
      - name: Package the charts
        run: |
          sed -i -e '/# No image is published/d' -e "s|^  repository: fleetpost$|  repository: $IMAGE|" config/charts/*/values.yaml
          helm package config/charts/* --destination dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum ./*gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
