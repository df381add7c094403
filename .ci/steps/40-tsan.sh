# shellcheck shell=bash
# The FIFO, the proxy, the primitives, the port route and contexts by id under ThreadSanitizer.
# packages: ninja-build pkg-config openmpi-bin libopenmpi-dev check libjson-c-dev libibverbs-dev libfabric-dev

build=$CI_BUILD/tsan
cmake -S . -B "$build" -GNinja --log-level=WARNING -DMPI_EXECUTABLE_SUFFIX=.openmpi \
  -DPCOMM_BUILD_TESTS=ON -DPCOMM_CUDA=OFF -DPCOMM_SANITIZE=thread \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1
cmake --build "$build" --target test_port_sim test_proxy_sim test_net_sim test_streams_sim \
  test_byid test_byid_death

# MPI orders its own copies with atomics that the sanitizer cannot see.
export TSAN_OPTIONS=ignore_noninstrumented_modules=1
# gcc 12's sanitizer cannot start where the kernel randomises 32 bits of each address.
fixed=(setarch --addr-no-randomize)
"${fixed[@]}" true 2>/dev/null || fixed=()
"${fixed[@]}" ctest --test-dir "$build" --output-on-failure --no-tests=error \
  -R '^(port\.(host|sim)|(streams|proxy)\.sim_port)\.2$|^net\.sim\.2\.efa$|^byid\.(host\.3|death\.1)$'
# The TSAN_OPTIONS above also hide races with free(), so this test runs again without, on one rank.
TSAN_OPTIONS='' TEST_THREADS=multiple CK_RUN_CASE=threads_free_a_set_at_once \
  "${fixed[@]}" ctest --test-dir "$build" --output-on-failure --no-tests=error -R '^streams\.sim\.1$'
