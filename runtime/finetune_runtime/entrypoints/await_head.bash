# The pods' BASH_ENV. KubeRay's init container waits for the head with `ray health-check`, on a fifth of a
# core: seven seconds to load Ray, and five more between tries. The dashboard's open port says as much.
if [[ ${BASH_EXECUTION_STRING-} == *"if ray health-check --address "* ]]; then
  ray() {
    local head=${3%:*} deadline=$((SECONDS + 60))
    until timeout 2 bash -c ': <"/dev/tcp/$0/8265"' "$head" 2>/dev/null; do
      ((SECONDS < deadline)) || { command ray "$@"; return; } # which says what is wrong
      sleep 0.5
    done
  }
fi
