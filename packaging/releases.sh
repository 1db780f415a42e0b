# The releases at both ends of what traindiff supports, and environments that hold them.

OLDEST_PYTHON=3.9
NEWEST_PYTHON=3.15
NEWEST=2.14.1 # of PyTorch
PYTHON_OF_NEWEST=3.13

# pytorch_environment RELEASE PYTHON_VERSION: makes one with a build for CPUs, and leaves its folder in $pytorch.
pytorch_environment() {
  local companions=(numpy)
  # These were built for NumPy 1, and import a part that setuptools has dropped.
  [[ $1 =~ ^(1\.|2\.[0-2]\.) ]] && companions=('numpy<2' 'setuptools<70')
  pytorch=$WORK/pytorch-$1
  conda_environment "$pytorch" "python=$2" "pytorch=$1=cpu*" pip pytest pytest-xdist safetensors "${companions[@]}"
}

wheel_for() {
  echo "$PWD"/dist/traindiff-*-cp"${1/./}"-*.whl
}
