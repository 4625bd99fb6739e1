from nnunet_emf.cli import main

if __name__ == "__main__":
    main()
