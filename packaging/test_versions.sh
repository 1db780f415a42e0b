#!/bin/bash
# test_versions.sh [RELEASE...]: runs a sample of the tests and of the zoo with the wheel, under old and new PyTorch.
set -euo pipefail
. packaging/conda.sh
. packaging/releases.sh
export OMP_NUM_THREADS=1

# These programs need packages that the environments lack, and the causes' list doesn't depend on a release.
ALWAYS="not (llama or gpt2 or hf_trainer or lightning or every_cause)"
# These need more of PyTorch on a CPU than 2.1 has: a loss scaler, a fused optimizer, or products in float16.
BEFORE_2_3="$ALWAYS and not (loss_scaler or (no_bit and accumulation) or (jitter and dtype3))"
COMPILED="not (bits or job or runs_no or cached or before)"
ZOO=('adam*' 'amp_*' 'backward_*' 'checkpointing*' 'clip*' 'compiled*' 'data_[a-e]*' 'grad_[a-h]*' 'loss_[b-s]*' 'mode_*'
  'precision_*' 'rng_*' parallel_ddp parallel_ddp_compiled parallel_ddp_no_sampler parallel_zero)

# install RELEASE PYTHON_VERSION
install() {
  echo "== PyTorch $1, Python $2"
  packaging/wheel.sh "$2"
  pytorch_environment "$1" "$2"
  "$pytorch/bin/python" -m pip install --quiet --root-user-action ignore --no-index --force-reinstall "$(wheel_for "$2")"
}

status=0
tests() { "$pytorch/bin/python" -m pytest --quiet --tb=short "$@" || status=1; }
zoo() { "$pytorch/bin/python" zoo/score.py --runnable --strict --same-bits --jobs "${JOBS:-2}" "$@" || status=1; }

for release in ${*:-1.13.1 2.1.0 2.1.2 2.7.1 $NEWEST}; do
  case $release in
  1.13.1)
    install "$release" $OLDEST_PYTHON
    tests tests/versions/test_too_old.py
    ;;
  2.1.0)
    install "$release" $OLDEST_PYTHON
    tests tests/python/test_{api,brief_steps,diff,releases}.py -k "$BEFORE_2_3"
    ;;
  2.1.2) # The zoo and these tests need Python 3.10.
    install "$release" 3.10
    tests tests/python/test_{feeding,same_bits}.py -k "$BEFORE_2_3"
    zoo "${ZOO[@]}"
    ;;
  2.7.1) # The oldest whose compiled code is seen.
    install "$release" 3.11
    tests tests/python/test_compiled.py -k "$COMPILED"
    ;;
  "$NEWEST")
    install "$release" $PYTHON_OF_NEWEST
    tests tests/python/test_{api,diff,fingerprint,releases,same_bits}.py -k "$ALWAYS"
    tests tests/python/test_compiled.py -k "$COMPILED"
    zoo "${ZOO[@]}" parallel_{1f1b,fsdp1_flat,fsdp2,fsdp2_divided_again,tensor,zero_bubble}
    ;;
  *) fail "RELEASES has '$release'. Choose from 1.13.1, 2.1.0, 2.1.2, 2.7.1 and $NEWEST." ;;
  esac
done
exit $status
