from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="scale_torch",
    ext_modules=[CppExtension("scale_torch", ["scale.cc"])],
    cmdclass={"build_ext": BuildExtension},
)
