// Stands in for the header of this name, which LibTorch includes and conda-forge leaves out.
#pragma once
