add_library(stepdown_sdk INTERFACE)
target_include_directories(stepdown_sdk INTERFACE include)
install(DIRECTORY include/ DESTINATION include)
