from paddle.utils.cpp_extension import CppExtension, setup

setup(name="scale_paddle", ext_modules=CppExtension(sources=["scale.cc"]))
