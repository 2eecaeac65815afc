# Publishes what scripts/release makes, from a tag such as v0.1.0.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  # It runs the dependencies' build scripts, so it may write nothing.
  build:
    runs-on: ubuntu-24.04
    container: rust:1.95.0-bookworm
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Check the tag
        run: |
          version=$(cargo pkgid | sed 's/.*[#@]//')
          [[ $GITHUB_REF_NAME == "v$version" ]] || { echo "Cargo.toml has the version $version" && exit 1; }
      - name: Update what goes into the image
        run: |
          sed -i 's/^Types: deb$/Types: deb deb-src/' /etc/apt/sources.list.d/debian.sources
          apt-get update -qq
          apt-get install -qq ca-certificates libc6-dev
      - name: Build and try
        run: |
          git config --global --add safe.directory '*'
          scripts/release
      - name: Add the source of the C library, as its licence asks
        working-directory: target/dist
        run: |
          apt-get source --download-only "glibc=$(dpkg-query --show --showformat "\${source:Version}" libc6-dev)"
          sha256sum glibc_* >>SHA256SUMS
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - run: sha256sum --check SHA256SUMS
      - name: Push the image and the charts
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --preserve-digests "oci-archive:$(echo ./*.oci.tar)" "docker://$repository:${GITHUB_REF_NAME#v}"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for chart in ./*.tgz; do helm push "$chart" "oci://$repository/charts"; done
      - name: Publish the release
        run: |
          flags=(--repo "$GITHUB_REPOSITORY" --verify-tag --notes "CHANGELOG.md, in the binary's archive, says what changed.")
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*
