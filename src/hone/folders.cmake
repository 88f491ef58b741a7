# Each folder, and the folders whose headers it includes. It may use only those above it.
hone_folder(base)
hone_folder(config   USES base)
hone_folder(hub      USES base config)
hone_folder(text     USES base)
hone_folder(data     USES base config hub text)

# libtorch enters here.
hone_folder(ops      USES base data)
hone_folder(backends USES base config data ops)
hone_folder(parallel USES base config data ops)
hone_folder(model    USES base config text ops parallel)
hone_folder(formats  USES base config hub text ops model)
hone_folder(generate USES base data ops backends model)
hone_folder(plan     USES base config hub data backends parallel model formats)
hone_folder(train    USES base config hub text data ops backends parallel model formats generate plan)
hone_folder(tasks    USES base config hub text data ops model formats generate plan train)

# Leaves, which nothing above includes.
hone_folder(dialects USES base config)
hone_folder(launch   USES base config dialects)
hone_folder(report   USES base config hub data)
hone_folder(serve    USES base config hub text data generate)
hone_folder(cli      USES base config hub text data backends model formats generate plan train
                          tasks dialects launch report serve)
