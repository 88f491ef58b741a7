hone_layer(config SOURCES dotenv.cpp PUBLIC hone::base)
