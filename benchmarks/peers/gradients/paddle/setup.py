from paddle.utils.cpp_extension import CppExtension, setup

setup(name="products_paddle", ext_modules=CppExtension(sources=["products.cc"]))
