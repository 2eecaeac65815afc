# shellcheck shell=bash
# Sourced by the other scripts, which name each tool that they need on one line and then call `install_tools`:
#
#   need_system COMMAND PACKAGE    from the system's packages (Debian's names); COMMAND may be a path with wildcards
#   need_unpacked COMMAND PACKAGE  one program out of a Debian package that would start a service if it were installed
#   need_conda COMMAND PACKAGE     from conda-forge, into the user's cache
#   need_jar GROUP:NAME:VERSION... from Maven, without dependencies, onto the class path of `scripts/kafka java`
#   need_python REQUIREMENT...     from PyPI, into a virtual environment in the user's cache
#   need_node PACKAGE@VERSION      from npm, into node/node_modules in the user's cache
#
# What is present is left alone. What cannot be installed is named, all at once.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/postern
export PATH=$cache/venv/bin:$PATH:$cache/bin
system_packages=()
unpacked_packages=()
conda_packages=()
python_packages=()
node_packages=()
jar_artifacts=()

have() { command -v "$1" >/dev/null || compgen -G "$1" >/dev/null; }

need_system() { have "$1" || system_packages+=("$2"); }

need_unpacked() { have "$1" || unpacked_packages+=("$1:$2"); }

need_conda() { have "$1" || conda_packages+=("$1:$2"); }

need_python() {
  local requirement
  for requirement; do
    grep -qsxF "$requirement" "$cache/venv/installed" || python_packages+=("$requirement")
  done
  if ((${#python_packages[@]})) && ! python3 -c 'import ensurepip' 2>/dev/null; then
    system_packages+=(python3-venv)
  fi
}

need_node() {
  need_system node nodejs
  grep -qsxF "$1" "$cache/node/installed" || { need_system npm npm && node_packages+=("$1"); }
}

need_jar() {
  local artifact name
  for artifact; do
    name=${artifact#*:}
    [[ -e $cache/jars/${name/:/-}.jar ]] || jar_artifacts+=("$artifact")
  done
}

need_cloudevents_jars() { need_jar io.cloudevents:cloudevents-{api,core,http-basic,json-jackson,kafka}:4.0.1; }

# librdkafka and OpenSSL are compiled into the binary.
need_build_tools() {
  need_system cc build-essential
  need_system c++ build-essential
  need_system make make
  need_system perl perl
}

# For builds with the `quick` profile, which OpenSSL and librdkafka ignore. OpenSSL is over a quarter of such a build.
quick_c_libraries() {
  export CFLAGS="${CFLAGS:-} -O0 -g0"
  if pkg-config --atleast-version 3 openssl 2>/dev/null; then
    export OPENSSL_NO_VENDOR=1
  else
    echo "pkg-config finds no OpenSSL 3, so one is compiled. Installing libssl-dev and pkg-config would save that." >&2
  fi
}

need_kafka() {
  need_system java default-jdk-headless
  need_system mvn maven
  need_system setpriv util-linux
}

need_postgres() { have initdb || need_system '/usr/lib/postgresql/*/bin/initdb' postgresql; }

install_system_packages() {
  local as_root=()
  if ((EUID != 0)); then as_root=(sudo --non-interactive); fi
  have apt-get && "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

unpack_system_package() {
  local command=${1%%:*} package=${1#*:}
  local folder=$cache/unpack/$package
  # With no packages named, this only updates the lists.
  install_system_packages && mkdir -p "$folder" "$cache/bin" && (cd "$folder" && apt-get download -qq "$package") &&
    dpkg-deb --extract "$folder"/*.deb "$folder" && mv "$folder"/usr/*bin/"$command" "$cache/bin/" && rm -r "$folder"
}

# Each package has a prefix of its own, and only the wanted command joins the PATH.
install_conda_package() {
  local command=${1%%:*} package=${1#*:}
  local prefix=$cache/conda/$package
  have micromamba || return
  [[ -x $prefix/bin/$command ]] ||
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" || return
  mkdir -p "$cache/bin" && ln -sf "$prefix/bin/$command" "$cache/bin/"
}

install_python_packages() {
  [[ -x $cache/venv/bin/pip ]] || python3 -m venv "$cache/venv" || return
  "$cache/venv/bin/pip" install --quiet "$@" && printf '%s\n' "$@" >>"$cache/venv/installed"
}

install_node_packages() {
  npm install --prefix "$cache/node" --save-exact --ignore-scripts --no-audit --no-fund --loglevel error "$@" &&
    printf '%s\n' "$@" >>"$cache/node/installed"
}

install_jar() {
  local name=${1#*:}
  # Another version of it would share the class path.
  rm -f "$cache/jars/${name%:*}"-[0-9]*.jar
  mvn --batch-mode --quiet dependency:copy -Dartifact="$1" -DoutputDirectory="$cache/jars"
}

install_tools() {
  local missing=() entry
  have cargo || missing+=("Rust, from https://rustup.rs")
  if ((${#system_packages[@]})); then
    install_system_packages "${system_packages[@]}" >&2 || missing+=("system packages: ${system_packages[*]}")
  fi
  for entry in "${unpacked_packages[@]}"; do
    unpack_system_package "$entry" >&2 || missing+=("${entry%%:*}")
  done
  for entry in "${conda_packages[@]}"; do
    install_conda_package "$entry" >&2 || missing+=("${entry%%:*} (or micromamba, to get it from conda-forge)")
  done
  if ((${#python_packages[@]})); then
    install_python_packages "${python_packages[@]}" >&2 || missing+=("Python packages: ${python_packages[*]}")
  fi
  if ((${#node_packages[@]})); then
    install_node_packages "${node_packages[@]}" >&2 || missing+=("npm packages: ${node_packages[*]}")
  fi
  for entry in "${jar_artifacts[@]}"; do
    install_jar "$entry" >&2 || missing+=("$entry, from Maven")
  done
  if ((${#missing[@]})); then
    printf 'Install these, then run this again:\n' >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 1
  fi
}
